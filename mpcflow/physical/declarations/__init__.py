"""What users may declare about their functions and routers, and how the run checks it."""
