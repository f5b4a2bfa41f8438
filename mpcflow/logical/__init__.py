"""What a flow computes, whatever the algorithm."""
