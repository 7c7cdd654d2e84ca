"""What a served agent has done over time, counted in bounded memory."""
