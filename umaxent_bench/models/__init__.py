"""Validated, frozen inputs. Whatever passes these checks is safe to hand to a kernel."""
