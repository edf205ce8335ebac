"""What is fitted once for a version, and the plan that its audits follow."""
