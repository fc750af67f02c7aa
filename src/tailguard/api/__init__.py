"""What users call: each function is one whole job."""
