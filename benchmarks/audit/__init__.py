"""How often the estimate's interval covers the true rate, when reviewers judge the worst first."""
