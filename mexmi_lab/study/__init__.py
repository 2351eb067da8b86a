"""Alsubhi et al. 2022: how much classical models reveal about their members, by data size."""
