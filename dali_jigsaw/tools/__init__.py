"""Jobs around a data set or an installation: check, pack, preview and doctor."""
