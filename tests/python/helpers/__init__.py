"""What the tests of several subjects share: models, references and ways to run them."""
