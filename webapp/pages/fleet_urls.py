from django.urls import path

from webapp.pages import outages
from webapp.pages.nodes import map_page, node_list, node_page
from webapp.pages.outages import add_outage, change_outages, outage_list, outage_page

urlpatterns = [
    path("nodes/", node_list, name="nodes"),
    path("nodes/map/", map_page, name="fleet-map"),
    path("nodes/<int:pk>/", node_page, name="node"),
    path("outages/", outage_list, name="outages"),
    path("outages/<int:pk>/", outage_page, name="outage"),
    path("outages/add/<int:pk>/", add_outage, name="add-outage"),
    path("outages/change/<slug:verb>/", change_outages, name="change-outages"),
    path("outages/patterns/", outages.pattern_list, name="reason-patterns"),
    path("outages/patterns/add/<int:pk>/", outages.add_pattern, name="add-pattern"),
    path("outages/patterns/<int:pk>/", outages.change_pattern, name="change-pattern"),
    path("outages/patterns/<int:pk>/delete/", outages.remove_pattern, name="delete-pattern"),
]
