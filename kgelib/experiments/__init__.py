"""The book's catalogue of runs, its runner, the store of records, and the tests of the papers' claims."""
