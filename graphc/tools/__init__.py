"""Tools that look into functions: profiles, the search for NaNs, rehearsals, and the `graphc` command."""
