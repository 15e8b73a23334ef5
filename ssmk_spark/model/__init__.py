"""The model, its prepared references and its explanations."""
