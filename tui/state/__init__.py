"""What is open and where the user is in it. Nothing here imports Textual."""
