"""Drawing a flat patch into a photo, at a pose in 3D and under a camera's conditions."""
