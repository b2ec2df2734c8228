"""The model that a study saves, and suggestions and calibration in the user's own terms."""
