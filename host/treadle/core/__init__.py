"""What an agent run is: events, the fold, the loop and the rules. No SDK, database or transport."""
