"""Audio files to samples, at their true length, or a rejection that gives the true reason."""
