"""Pages and tables, for the dashboard, the committee's report and the notebook alike. They only read records."""
