"""The methods that build a logical plan. Users and operators write with the same ones."""
