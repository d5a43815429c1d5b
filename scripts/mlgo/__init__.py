"""Makes the corpus of the shipped policies, and tries the whole workflow on real projects."""
