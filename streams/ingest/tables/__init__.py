"""Records as people, spreadsheets and dashboards save them: CSV, JSON and Parquet, by way of Arrow tables."""
