"""Kappa replay: a rebuild from Bronze that is bounded, reviewed, approved and reversible."""
