"""Model bundles: their manifests, and running their networks."""
