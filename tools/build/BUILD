# The rules that the other BUILD files use.
