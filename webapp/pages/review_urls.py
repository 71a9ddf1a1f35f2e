from django.urls import path

from ingest.models import Attempt, Node
from reliability.models import Incident
from webapp.pages import notes
from webapp.pages.incident_forms import change_incidents
from webapp.pages.incidents import incident_page, incident_queue
from webapp.pages.notes import audit_page
from webapp.pages.overrides import review_verdict

urlpatterns = [
    path("incidents/", incident_queue, name="incidents"),
    path("incidents/<int:pk>/", incident_page, name="incident"),
    path("incidents/change/<slug:verb>/", change_incidents, name="change-incidents"),
    path("audit/", audit_page, name="audit"),
    path("verdicts/<int:pk>/<slug:verb>/", review_verdict, name="review-verdict"),
    path("notes/incident/<int:pk>/", notes.note_on, {"model": Incident}, name="note-incident"),
    path("notes/attempt/<int:pk>/", notes.note_on, {"model": Attempt}, name="note-attempt"),
    path("notes/node/<int:pk>/", notes.note_on, {"model": Node}, name="note-node"),
    path("notes/line/<int:pk>/<int:line>/", notes.note_on_line, name="note-line"),
    path("notes/<int:pk>/remove/", notes.delete_note, name="remove-note"),
]
