"""Problems whose optimal gain is known."""
