"""The models under attack, as attacks see them: functions from images to outputs."""
