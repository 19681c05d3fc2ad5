from slug import slug

for title, wanted in [("Hello World", "hello-world"), ("Warp & weft", "warp-weft"), ("  Done! ", "done")]:
    assert slug(title) == wanted, f"slug({title!r}) gave {slug(title)!r}, not {wanted!r}"
print("ok")
