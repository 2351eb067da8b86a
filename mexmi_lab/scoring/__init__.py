"""From finished attacks to figures, decisions and the records that hold them."""
