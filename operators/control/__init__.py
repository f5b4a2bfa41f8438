"""Control stages that operators share: splitters and heavy keys, from samples."""
