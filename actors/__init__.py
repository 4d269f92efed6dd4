"""What runs in a worker, on either executor."""
