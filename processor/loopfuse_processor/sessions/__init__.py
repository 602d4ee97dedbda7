"""Live sessions, the stops that hold on them, and the Engine that judges them."""
