"""From a flow's nodes to rounds of stages."""
