"""What the frameworks' modules share. Nothing here imports a framework."""
