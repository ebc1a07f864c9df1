"""`manyturn judge`: grading a stored run by a rubric, and auditing the judge against labels."""
