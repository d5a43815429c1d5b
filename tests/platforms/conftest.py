"""The fixtures of the slow tests, which run bundles on other platforms."""
