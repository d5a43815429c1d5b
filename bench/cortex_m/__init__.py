"""Bundles on bare-metal Cortex-M boards under qemu-system, linked by GCC with newlib."""
