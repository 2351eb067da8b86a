"""A protocol only translates. Quota, policy, log and detection are written once, behind all."""
