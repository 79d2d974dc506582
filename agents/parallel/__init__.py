"""Worker processes, job distribution and the BLAS thread limit."""
