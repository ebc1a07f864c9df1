"""The web page that shows runs and training folders, served or saved as one file."""
