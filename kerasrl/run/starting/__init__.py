"""Where a behavior's weights come from: a resume, another run, or ML-Agents."""
