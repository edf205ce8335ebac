"""Sources that are files: text, workbooks, Parquet and Delta, on disk or in an object store."""
