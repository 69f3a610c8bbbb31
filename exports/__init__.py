"""The live release as files for the serving side."""
