"""The soak: a cluster under churn, kills, migrations, new policies and packet loss."""
