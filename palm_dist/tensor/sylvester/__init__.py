"""The Sylvester graphical model: Ω = (Ψ_1 ⊕ … ⊕ Ψ_K)²."""
