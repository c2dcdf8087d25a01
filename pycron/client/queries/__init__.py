"""Reading what a scheduler has recorded or knows. Nothing here changes anything."""
