"""The frozen records that every other package passes around."""
