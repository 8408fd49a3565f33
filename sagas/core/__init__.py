"""The rules, as pure functions: nothing here touches a database, a broker or a clock."""
