"""What both papers share: classifiers, images, the warp, statistics, runs and reports."""
