"""The adversary. It learns about the victim only through paid HTTP answers."""
