"""Hands the catalogue to the dispatcher, Dynamo and Inductor. Only this step imports torch."""
