"""The soak: a cluster under churn, kills, moves, new policies and packet loss."""
