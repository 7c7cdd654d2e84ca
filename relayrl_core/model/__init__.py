"""Bundles, and the policy that acts with one."""
