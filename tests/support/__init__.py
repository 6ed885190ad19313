"""What our own tests add to the sandbox, and no user of it could reach."""
