"""The run directory: its files, migrations, model store and read model; trust; and the process pool."""
